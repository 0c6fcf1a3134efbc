target_sources(stepwell_checkpoint PRIVATE
  input.c
  json.c
  output.c
  place.c
  ring.c
  safetensors.c
  safetensors_read.c
  safetensors_write.c
  shelf.c
  signature.c
)
