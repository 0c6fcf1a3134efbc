"""Models in files.

`save` and `load` keep a whole run in a checkpoint, as `layout` and `trees` lay it out.
`save_weights` and `load_weights` write and read weights alone, in Hugging Face's files.
"""
