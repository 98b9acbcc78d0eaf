"""Files on this machine or in Cloud Storage, and the cache of what is made from them."""
