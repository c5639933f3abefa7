# Name this file in the app's externalNativeBuild, with abiFilters "arm64-v8a". First compile a model into this folder:
#
#     PICTURES="--mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429 --resize crop"
#     tnncc compile resnet50.onnx -o classifier --target android-arm64 $PICTURES
#
# Then copy classifier/weights.bin to the app's assets.
cmake_minimum_required(VERSION 3.13)
project(classifier_jni C)

add_subdirectory(classifier)
add_library(classifier_jni SHARED classifier_jni.c)
target_link_libraries(classifier_jni PRIVATE classifier::static)
