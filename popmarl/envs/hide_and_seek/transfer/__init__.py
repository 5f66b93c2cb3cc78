"""The five transfer tests of Baker et al. (2020, section 6.2), each for one hider."""
