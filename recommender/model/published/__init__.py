"""The architectures of the WeLT thesis and the ConNER paper, as heads over our encoder."""
