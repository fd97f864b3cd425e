"""What helps people spend their time: held-out figures, likely mistakes and what to annotate next."""
