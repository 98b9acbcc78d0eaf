"""The models of Cai et al., "A Bichannel Transformer with Context Encoding" (BCTCE)."""
