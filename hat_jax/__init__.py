"""The models of Sun and Ding, "Neural Network With Hierarchical Attention Mechanism" (HAT)."""
