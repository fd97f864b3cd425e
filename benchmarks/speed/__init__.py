"""Every speed and memory target, measured over HTTP and with the real `welt` command."""
