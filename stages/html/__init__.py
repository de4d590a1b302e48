"""What all HTML pages share: the base template, the style sheet and charts."""
