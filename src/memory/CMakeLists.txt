stepwell_layer(memory
  ledger.c
  pool.c
  region.c
  swap.c
)
