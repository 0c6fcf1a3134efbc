stepwell_layer(aio
  aio.c
  courier.c
  open_files.c
  order.c
  pieces.c
)
