"""What all pages share: the frame, the style sheet and charts."""
