"""Text in, batches out. Imports no model code, and TensorFlow only to read a corpus or feed one."""
