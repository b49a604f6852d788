"""Detector `cdbn`: oriented energies, three CDBNs, a fusion RBM and a one-class SVM (Huang et al.)."""
