"""Colours from Okabe and Ito's palette, which survives colour blindness and greyscale printing."""

BLUE, PALE_BLUE, PALEST_BLUE = "#0072b2", "#9cc8e2", "#d9eaf4"
RED, GREY, INK = "#d55e00", "#767676", "#1a1a1a"
LINE_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK, "#8c510a")
