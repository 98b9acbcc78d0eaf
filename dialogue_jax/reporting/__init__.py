"""Tables, figures and a page that set runs side by side."""
