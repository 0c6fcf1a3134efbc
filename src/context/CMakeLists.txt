stepwell_layer(context
  capability.c
  context.c
  layout.c
  stats.c
)
