"""Random PyTorch programs that write through chains of views, checked against eager."""
