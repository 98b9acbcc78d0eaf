"""A server for the OpenAI chat completions protocol, with a page that shows attention."""
