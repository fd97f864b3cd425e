"""Our own heads: the small networks that turn an encoder's vectors into class logits. Class 0 is "nothing here"."""
