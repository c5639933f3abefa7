"""TNN's `.tnnproto` and `.tnnmodel` files. TNN's quirks stay in here."""
