"""HAT's rows in tables 3 to 5 of its paper."""

from dialogue_jax.model import Published

_EMBEDDING = ("embedding_average", "vector_extrema", "greedy_matching")
_COLUMNS = (
    "perplexity",
    "bleu1",
    "bleu2",
    "bleu3",
    "bleu4",
    "rouge2",
    "distinct1",
    "distinct2",
    *_EMBEDDING,
)
_ROWS = {
    "dailydialog": (27.32, 24.96, 13.10, 8.89, 6.66, 8.48, 2.98, 16.24, 63.09, 77.68, 53.18),
    "empathetic_dialogues": (47.01, 20.85, 8.73, 4.50, 1.88, 3.05, 1.66, 5.15, 69.82, 84.08, 53.39),
    "personachat": (33.86, 22.14, 11.60, 6.41, 3.87, 4.97, 0.79, 4.97, 64.74, 84.46, 50.54),
}
# The perplexity's vocabulary is not given, and the embedding metrics depend on their vectors.
HAT_SCORES = {
    corpus: Published(dict(zip(_COLUMNS, row, strict=True)), ("perplexity", *_EMBEDDING))
    for corpus, row in _ROWS.items()
}
