"""Writes the kinds of JPEG that Go cannot encode. Needs Pillow."""

from PIL import Image

orange = Image.new("RGB", (16, 16), (200, 100, 50))
orange.convert("CMYK").save("cmyk.jpg", quality=100, optimize=True)
orange.save("progressive.jpg", quality=100, progressive=True)
