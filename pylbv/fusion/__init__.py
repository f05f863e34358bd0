"""The fusion of several systems' log-likelihoods."""
