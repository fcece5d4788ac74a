"""What is known about each operator, by domain: schema, shapes, cost and colour family."""
