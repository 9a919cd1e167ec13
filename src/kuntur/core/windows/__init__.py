"""The rules of Windows: for names, command lines, programs and idle desktops."""
