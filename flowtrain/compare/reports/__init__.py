"""Reports. A template in templates/ writes each as an HTML page, and its text and Markdown come from that."""
