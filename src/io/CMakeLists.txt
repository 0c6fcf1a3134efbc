stepwell_layer(io
  courier.c
  io.c
  open_files.c
  order.c
  pieces.c
)
