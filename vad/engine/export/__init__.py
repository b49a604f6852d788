"""`vad export`: the stateless half of scoring as one graph of tensor operations.

The detector's own code is traced. The steps around it use OpenCV when they score, so they have tensor forms here.
"""
