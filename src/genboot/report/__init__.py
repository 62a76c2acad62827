"""Tables, plots and the HTML page, from plain labelled arrays."""
