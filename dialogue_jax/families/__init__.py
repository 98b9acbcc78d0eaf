"""The two kinds of decoder. A model that builds on one need only say how it reads its inputs."""
