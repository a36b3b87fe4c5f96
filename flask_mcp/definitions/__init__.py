"""What a developer declares: toolkits, tools, schemas, errors. Compiled once, with no I/O."""
