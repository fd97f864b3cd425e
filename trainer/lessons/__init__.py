"""What a task's documents teach, given that people leave them half done."""
