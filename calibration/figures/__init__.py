"""`make calibrate`: runs the measurements on one commit, and writes their figures into the manual."""
