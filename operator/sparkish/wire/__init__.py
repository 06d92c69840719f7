"""What Sparkish's processes send each other: message types, addresses and identities.

`transport` frames and carries the messages, and `tls` issues and checks certificates.
"""
