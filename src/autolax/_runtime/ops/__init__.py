"""Operators, subscripts, attributes and text, on stand-ins and on the containers that hold them."""
