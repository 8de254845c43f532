"""Results in words and pictures: one document for each, written as text, Markdown or HTML."""
