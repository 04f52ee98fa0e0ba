"""The first game: nginx, PHP, Flask, Node, Java and a service in C."""
