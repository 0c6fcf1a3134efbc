stepwell_layer(io
  client.c
  io.c
  open_files.c
  pieces.c
  scheduler.c
  transfer.c
)
