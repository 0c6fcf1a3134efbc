target_sources(stepwell_checkpoint PRIVATE
  input.c
  output.c
  place.c
  ring.c
  safetensors.c
  safetensors_read.c
  safetensors_write.c
  signature.c
)
