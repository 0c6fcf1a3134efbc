target_sources(stepwell_checkpoint PRIVATE
  decoder.c
  driver.c
  encoder.c
  file.c
  list.c
  map_read.c
  map_write.c
  metadata.c
  record.c
  schema.c
  slices.c
  write.c
)
