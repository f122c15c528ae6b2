"""The causal matrix: which property of a corruption decides whether SDIL helps?"""
