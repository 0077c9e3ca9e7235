"""What users see. One set of panels serves the widget, the rich displays and the report."""
