"""OpenAI's Chat Completions and Responses, where the name of a model is a personality."""
