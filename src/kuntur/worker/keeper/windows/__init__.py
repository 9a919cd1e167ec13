"""The keeper's hold on processes under Windows."""
