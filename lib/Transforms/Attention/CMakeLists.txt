add_monograph_library(MonographAttentionTransforms
  BucketAttention.cpp
  FuseAttention.cpp
  Mask.cpp
  PackedSequences.cpp
  RecognizeAttention.cpp
  TileAttention.cpp
  LINK_LIBS MonographTransformUtils)
