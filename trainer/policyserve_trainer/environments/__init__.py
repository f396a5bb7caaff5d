"""Users' Gymnasium environments: finding them, describing them and stepping them."""
