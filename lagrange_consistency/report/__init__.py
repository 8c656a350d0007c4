"""Tables, figures and the page, from finished results."""
