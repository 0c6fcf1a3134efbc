stepwell_layer(device
  cuda/driver.c
  device.c
)
