"""A pretrained speech encoder as a front end. Its networks/ are imported only when an encoder is loaded."""
