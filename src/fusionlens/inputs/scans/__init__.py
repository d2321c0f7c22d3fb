"""CT, MR and PET scans from DICOM and NIfTI files, placed in the patient.

Positions are in mm, as in DICOM: x grows to the patient's left, y backward, z headward.
"""
