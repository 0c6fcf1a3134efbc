stepwell_layer(memory
  ledger.c
  pool.c
  region.c
  staging.c
  swap.c
)
