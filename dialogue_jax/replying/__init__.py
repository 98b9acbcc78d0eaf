"""A trained model as users meet it: replies, with their sources and explanations."""
