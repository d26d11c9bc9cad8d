"""Images: decoding them, scaling their pixels, and reading folders of them."""
