"""BCTCE's row in tables 1 and 2 of its paper."""

from dialogue_jax.model import Published

BCTCE_SCORES = {
    "cmu_dog": Published(
        {
            "perplexity": 17.80,
            "bleu1": 9.98,
            "bleu2": 3.56,
            "bleu3": 2.05,
            "bleu4": 1.42,
            "meteor": 5.22,
            "doc_bleu": 28.23,
            "nw": 0.36,
            "length": 9.16,
        },
        not_comparable=("perplexity",),  # the vocabulary behind it is not given
    )
}
